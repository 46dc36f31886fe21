"""Linear solves and iterations. They know no model."""
