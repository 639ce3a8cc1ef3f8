"""HTTP: the API, the dashboard, health and metrics. `docs/reference/http.md` describes them for users."""
