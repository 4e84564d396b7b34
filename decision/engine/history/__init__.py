"""Works out history values from events. The service, batches and `decision features` all use this one definition."""
