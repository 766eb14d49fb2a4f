"""From a least-squares problem to the IR of the steps of its solver."""
