"""The public verbs. They check input and build observations; they know no paths."""
