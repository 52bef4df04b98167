"""Maximum-likelihood estimation of choice models from logs of offers and sales."""
