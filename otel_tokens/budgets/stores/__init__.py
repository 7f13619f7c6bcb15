"""Where budgets keep what they have used."""
