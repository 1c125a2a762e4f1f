"""A session joins a source of events, the judge and the explainer."""
