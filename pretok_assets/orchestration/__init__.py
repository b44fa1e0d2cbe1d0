"""The pipeline as Dagster sees it. Nothing else imports Dagster."""
