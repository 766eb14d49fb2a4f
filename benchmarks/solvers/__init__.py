"""Bundle adjustment beside SciPy, Ceres and Caspar."""
