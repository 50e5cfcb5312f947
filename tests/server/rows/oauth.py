"""A link or a cookie is what lets a browser in here. tests/mcp_client/test_mcp_oauth.py has the real ones."""

from helpers.route_table import PUBLIC, Row

ROWS = [
    Row("GET /oauth/start/{id}/{key}", PUBLIC, status=404),
    Row("POST /oauth/start/{id}/{key}", PUBLIC, status=404),
    Row("GET /oauth/{issuer_hash}/callback", PUBLIC, status=403),
]
