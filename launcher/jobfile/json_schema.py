"""A JSON Schema of job.yaml, for editors. It accepts each form that the models do."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from mslaunch.launcher.backends import BACKENDS, backend_class
from mslaunch.launcher.spec import ARGUMENTS, JobSpec, Section, as_arguments, as_list, as_seconds

TITLE = "mslaunch job"


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> dict[str, Any]:
        """An editor takes `name: 2024` and `DEBUG: true` for a number and a boolean. To us they are text."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is as_seconds:
            return {"type": ["number", "string"], "examples": ["90s", "15m", "1h30m"]}
        if function is as_list:
            return {"anyOf": [inner, inner["items"]]}
        if function is as_arguments:
            names, form = {"enum": [*ARGUMENTS]}, inner["additionalProperties"]
            by_name = {"type": "object", "properties": dict.fromkeys(ARGUMENTS, form), "additionalProperties": False}
            return {"anyOf": [{"type": "array", "items": names}, by_name, names]}
        return inner


def job_schema() -> dict[str, Any]:
    schema = _of(JobSpec)
    del schema["properties"]["backend_options"]
    schema["properties"]["backend"] |= {"type": "string", "enum": [*BACKENDS]}
    schema["properties"]["env"]["additionalProperties"]["type"].append("null")
    for name in ("Input", "Model"):
        schema["$defs"][name]["required"].remove("path")  # it is made from the URL
    for name in BACKENDS:
        options = _of(backend_class(name).Options)
        options.pop("required", None)  # Only the chosen back end's are required, and --backend may change that.
        schema["properties"][name] = options | {"description": f"Options of the {name} back end"}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "title": TITLE}


def _of(model: type[Section]) -> dict[str, Any]:
    return _plain(model.model_json_schema(schema_generator=_AsTyped))


def _plain(part: Any) -> Any:
    """Drop the bounds that pydantic could not translate into JSON Schema."""
    if isinstance(part, list):
        return list(map(_plain, part))
    if not isinstance(part, dict):
        return part
    return {key: _plain(value) for key, value in part.items() if key not in ("gt", "ge", "allow_inf_nan")}
