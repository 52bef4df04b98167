"""The mixed logit, estimated by maximum simulated likelihood."""
