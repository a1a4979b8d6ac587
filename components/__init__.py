"""The domain, as plain Python that never imports Prefect."""
