"""The one pipeline behind every way in: a job, then requests to a back end, then records."""
