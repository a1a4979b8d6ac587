"""The forecasting models."""
