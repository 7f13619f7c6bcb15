"""Tells a failure from an exception that only steers the program."""

# Each package's base classes for pausing, handing over, asking for another try, or finishing.
_CONTROL_FLOW = {
    "builtins": ("GeneratorExit", "StopIteration", "StopAsyncIteration"),
    "langgraph": ("GraphBubbleUp", "GraphInterrupt"),
    "pydantic_ai": ("ApprovalRequired", "CallDeferred", "ModelRetry"),
    "strands": ("InterruptException",),
    "smolagents": ("FinalAnswerException",),
    "minisweagent": ("InterruptAgentFlow",),
    "workflows": ("WaitingForEvent",),
    "crewai": ("HumanFeedbackPending",),
    "temporalio": ("ContinueAsNewError",),
    "celery": ("Retry", "Ignore"),
    "prefect": ("Pause",),
    "airflow": ("AirflowSkipException", "TaskDeferred"),
    "streamlit": ("ScriptControlException",),
    "greenlet": ("GreenletExit",),
    "_pytest": ("Skipped",),
    "unittest": ("SkipTest",),
}
_WEB_FRAMEWORKS = ("starlette", "werkzeug", "aiohttp")


def error_type(error: BaseException | None) -> str:
    """Return the type of a failure, and "" for anything else. Never its text, which can quote the prompt."""
    return "" if error is None or _is_control_flow(error) else type(error).__qualname__


def _is_control_flow(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_control_flow, error.exceptions))
    if isinstance(error, SystemExit):
        return error.code in (None, 0)
    for kind in type(error).__mro__:
        package = kind.__module__.partition(".")[0]
        if kind.__name__ in _CONTROL_FLOW.get(package, ()):
            return True
        if kind.__name__ == "Exit" and package in ("click", "typer"):
            return getattr(error, "exit_code", None) == 0
        if kind.__name__ == "HTTPException" and package in _WEB_FRAMEWORKS:  # A redirect is raised too.
            status = getattr(error, "status_code", None) or getattr(error, "code", None)
            return isinstance(status, int) and 0 < status < 400
    return False
