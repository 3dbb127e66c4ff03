"""Humble's rclpy has no wheels to test on, so the nodes' source is searched for what Jazzy's added to it."""

import ast
from pathlib import Path

import repair_racing

# The public modules, classes, methods and keywords of rclpy 7.1.6 that 3.3.15 lacks.
AFTER_HUMBLE = {
    *("destroyable", "event_handler", "experimental", "logging_service", "parameter_client"),
    *("parameter_event_handler", "service_introspection", "type_description_service", "type_hash"),
    *("AsyncParameterClient", "EventHandler", "EventsExecutor", "FutureState", "ParameterEventHandler"),
    *("add_pre_set_parameters_callback", "add_post_set_parameters_callback", "configure_introspection"),
    *("remove_pre_set_parameters_callback", "remove_post_set_parameters_callback", "remove_done_callback"),
    *("count_clients", "count_services", "get_fully_qualified_node_names", "get_logger_level", "get_publisher_count"),
    *("logger_name", "parameter_dict_from_yaml_file", "service_name", "topic_type_hash", "wait_for_node"),
    *("autostart", "detailed_error", "enable_logger_service", "incompatible_type", "matched"),
}


def get_names(node):
    match node:
        case ast.Attribute(attr=name) | ast.keyword(arg=name):
            return [name]
        case ast.alias(name=name) | ast.ImportFrom(module=name):
            return name.split(".")
    return []


def test_nodes_use_no_name_that_humble_lacks():
    files = (Path(repair_racing.__file__).parent / "ros").rglob("*.py")
    used = {name for file in files for node in ast.walk(ast.parse(file.read_bytes())) for name in get_names(node)}
    assert "create_publisher" in used
    assert sorted(used & AFTER_HUMBLE) == []
