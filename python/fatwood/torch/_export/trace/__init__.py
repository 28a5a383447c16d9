"""Runs a torch model, and records what it does in fatwood's spelling."""
