"""HTTP: the API, the dashboard, health and metrics. `docs/http.md` describes them for users."""
