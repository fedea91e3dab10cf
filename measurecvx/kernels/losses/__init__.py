"""The loss of a worst case, which gives a cvxpy expression at each point."""
