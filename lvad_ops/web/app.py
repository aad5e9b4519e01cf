"""The app that the plugin mounts."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.web import actions, exploring, models, overviews, runs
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
_LOG_IN_AGAIN = "Your login has expired, so this was not saved. Log in again, and then repeat it."

# The dependencies would not cover the generated docs or a mounted folder, so there are none.
app = FastAPI(dependencies=[Depends(get_user), Depends(refuse_forged_writes)], openapi_url=None)
for module in (overviews, models, runs, exploring, actions):
    app.include_router(module.router)


@app.get("/pages.js")
def script() -> Response:
    """One request fetches all the scripts. The last one starts the others."""
    folder = files("lvad_ops.web") / "scripts"
    names = ("requests", "label_field", "viewer", "gallery", "exploring", "page")
    text = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in names)
    return Response(f'"use strict";\n{text}', media_type="text/javascript")


@app.middleware("http")
async def confine(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call(request)
    response.headers.update(_HEADERS)
    return response


@app.exception_handler(HTTPException)
@app.exception_handler(LvadOpsError)
@app.exception_handler(RequestValidationError)
def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, str(error.detail)
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 422, f"The request's {first['loc'][-1]} is not valid: {first['msg']}."
    else:
        status, message = 409 if isinstance(error, InputError) else 503, str(error)
    # Airflow answers 403 to a token that it cannot verify, as after its secret has changed.
    needs_login = status == 401 or ("JWT" in message and status == 403)
    if request.method != "GET":
        return JSONResponse({"detail": _LOG_IN_AGAIN if needs_login else message}, status)
    return page(request, "error.html", status, message=message, needs_login=needs_login)
