"""The subset of ML-Agents 0.4's messages that lit_rl uses. Only field numbers and types are serialized."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

STATUS_OK, STATUS_CLOSE = 200, 400
STEP, RESET = 0, 1
CONTINUOUS, EXTERNAL = 1, 2

# Each field is (number, type), with [] if it is repeated. A map is a list of entries on the wire.
FIELDS = {
    "Message": {"header": (1, "Header"), "output": (2, "Output"), "input": (3, "Input")},
    "Header": {"status": (1, "int32")},
    "Output": {"step": (1, "StepOutput"), "initialization": (2, "InitializationOutput")},
    "Input": {"step": (1, "StepInput"), "initialization": (2, "InitializationInput")},
    "InitializationInput": {"seed": (1, "int32")},
    "InitializationOutput": {
        "name": (1, "string"),
        "version": (2, "string"),
        "brains": (5, "Brain[]"),
        "parameters": (6, "Parameters"),
    },
    "Brain": {
        "obs_size": (1, "int32"),
        "stack_size": (2, "int32"),
        "action_size": (3, "int32"),
        "cameras": (4, "Camera[]"),
        "action_space_type": (6, "int32"),
        "obs_space_type": (7, "int32"),
        "name": (8, "string"),
        "brain_type": (9, "int32"),
    },
    "Camera": {"width": (1, "int32"), "height": (2, "int32"), "gray": (3, "bool")},
    "Parameters": {"entries": (1, "Parameter[]")},
    "Parameter": {"key": (1, "string"), "value": (2, "float")},
    "StepOutput": {"global_done": (1, "bool"), "brains": (2, "BrainAgents[]")},
    "BrainAgents": {"key": (1, "string"), "value": (2, "Agents")},
    "Agents": {"agents": (1, "Agent[]")},
    "Agent": {
        "obs": (1, "float[]"),
        "reward": (7, "float"),
        "done": (8, "bool"),
        "max_step_reached": (9, "bool"),
        "id": (10, "int32"),
    },
    "StepInput": {
        "brains": (1, "BrainActions[]"),
        "parameters": (2, "Parameters"),
        "is_training": (3, "bool"),
        "command": (4, "int32"),
    },
    "BrainActions": {"key": (1, "string"), "value": (2, "Actions")},
    "Actions": {"actions": (1, "Action[]")},
    "Action": {"values": (1, "float[]")},
}


def _build_message_class(fields: dict[str, dict[str, tuple[int, str]]], name: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="api4.proto", syntax="proto3")
    for message_name, message_fields in fields.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, declared_type) in message_fields.items():
            field = message.field.add(name=field_name, number=number)
            base_type = declared_type.removesuffix("[]")
            field.label = field.LABEL_OPTIONAL if base_type == declared_type else field.LABEL_REPEATED
            if base_type in fields:
                field.type, field.type_name = field.TYPE_MESSAGE, base_type
            else:
                field.type = getattr(field, f"TYPE_{base_type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


Message = _build_message_class(FIELDS, "Message")
