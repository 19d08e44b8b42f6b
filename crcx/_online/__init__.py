"""A threshold that follows the data, after Gibbs and Candes (2021), arXiv:2106.00170."""
