"""What users declare: agents, tools, models, tenants and the rest."""
