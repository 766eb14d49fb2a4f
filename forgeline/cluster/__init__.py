"""More than one machine: an executor and a worker on Dask, and a cache behind an fsspec URL. Loaded on demand."""
