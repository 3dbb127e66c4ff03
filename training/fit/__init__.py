"""`repair-racing fit`: a reference and a repairer for one car. `run.fit_models` gives the order of the steps."""
