"""HTTP itself: checking requests, and writing answers, errors and the OpenAPI document."""
