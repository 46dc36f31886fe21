"""`separate`: take mixed components apart."""
