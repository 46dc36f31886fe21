"""What a score is, and so what may be made of it."""

EVIDENCE = "log evidence"
APPROXIMATE = "approximate log evidence"
PENALISED = "penalised log evidence"
VISITS = "log visit frequency"
ROBUST = "robust log likelihood"
AIC = "-AIC / 2"
BIC = "-BIC / 2"

#: These are log p(data | model).
EVIDENCES = (EVIDENCE, APPROXIMATE)
#: From these, Bayes' rule gives posterior probabilities.
POSTERIORS = (*EVIDENCES, VISITS, ROBUST)
#: These give weights, which approach such probabilities only under priors of their own.
CRITERIA = (AIC, BIC)
