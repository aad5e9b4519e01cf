"""The app that the plugin mounts."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.web import actions, overviews, runs
from lvad_ops.web.access import refuse_forged_writes
from lvad_ops.web.rendering import page

# The pages share Airflow's origin, so a script in a file name would act as the user.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; script-src 'self'; "
    "style-src 'unsafe-inline'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}

# The dependencies would not cover the generated docs or a mounted folder, so there are none.
app = FastAPI(dependencies=[Depends(get_user), Depends(refuse_forged_writes)], openapi_url=None)
for module in (overviews, runs, actions):
    app.include_router(module.router)


@app.get("/pages.js")
def script() -> Response:
    return Response(
        files("lvad_ops.web").joinpath("pages.js").read_bytes(), media_type="text/javascript"
    )


@app.middleware("http")
async def confine(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call(request)
    response.headers.update(_HEADERS)
    return response


@app.exception_handler(HTTPException)
@app.exception_handler(LvadOpsError)
def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, str(error.detail)
    else:
        status, message = 409 if isinstance(error, InputError) else 503, str(error)
    if request.method != "GET":
        return JSONResponse({"detail": message}, status)
    return page(request, "error.html", status, message=message, needs_login=status == 401)
