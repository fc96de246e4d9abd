"""The Swagger UI page at /docs, whose requests are all dry runs."""

import json

from fastapi import FastAPI, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse

DRY_RUN_HEADER = "Thawline-Dry-Run"
STATIC_URL = "/static-offline-docs"
DESCRIPTION = (
    "Requests sent from this page are dry runs: no list is logged or counted, and `/events` validates its rows but "
    f"stores none. Any client gets a dry run by sending the header `{DRY_RUN_HEADER}: true`."
)
# The header is no OpenAPI parameter, so neither generated clients nor the page's curl commands send it by default.
_SCRIPT = f"""<script>
const originalFetch = window.fetch;
window.fetch = (resource, options) => {{
  const request = new Request(resource, options);
  request.headers.set({json.dumps(DRY_RUN_HEADER)}, "true");
  return originalFetch(request);
}};
</script>"""


def is_dry_run(request: Request) -> bool:
    return request.headers.get(DRY_RUN_HEADER, "false").lower() not in ("false", "0")


def add_docs_page(app: FastAPI) -> None:
    """Add the route /docs. `app` must serve Swagger UI's files at `STATIC_URL`."""

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page(request: Request) -> HTMLResponse:
        root_path = request.scope.get("root_path", "")
        page = get_swagger_ui_html(
            openapi_url=f"{root_path}{app.openapi_url}",
            title=app.title,
            swagger_js_url=f"{root_path}{STATIC_URL}/swagger-ui-bundle.js",
            swagger_css_url=f"{root_path}{STATIC_URL}/swagger-ui.css",
            swagger_favicon_url=f"{root_path}{STATIC_URL}/favicon.png",
        )
        return HTMLResponse(bytes(page.body).decode().replace("</head>", f"{_SCRIPT}</head>"))
