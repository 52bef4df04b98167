"""Maximum-likelihood estimation of an MNL with one preference weight per item."""
