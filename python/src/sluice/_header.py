"""The structures and functions of sluice.h, as ctypes needs them."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p

REGION_BYTES, EVENT_BYTES, COUNTER_BYTES = 106, 20, 16
MAX_DIMS = 4
HOST = -1
FOREVER = -1.0
ANY_SOURCE, ANY_TAG = -(2**31), -(2**31) + 1

RegionBuffer = ctypes.c_char * REGION_BYTES
EventBuffer = ctypes.c_char * EVENT_BYTES
CounterBuffer = ctypes.c_char * COUNTER_BYTES

AllGatherFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p)
ReportFunction = ctypes.CFUNCTYPE(None, c_char_p, c_char_p)
TaskFunction = ctypes.CFUNCTYPE(c_int, c_uint64, c_void_p, c_size_t, c_void_p)


class Value(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Config(ctypes.Structure):
    _fields_ = (
        ("argc", ctypes.POINTER(c_int)),
        ("argv", ctypes.POINTER(ctypes.POINTER(c_char_p))),
        ("flags", c_char_p),
        ("rank", c_int),
        ("size", c_int),
        ("all_gather", AllGatherFunction),
        ("on_report", c_void_p),
        ("user", c_void_p),
        ("hold_tasks", c_int),
        ("reserved", c_void_p * 4),
    )


class RegionInfo(ctypes.Structure):
    _fields_ = (
        ("rank", c_int),
        ("gpu", c_int),
        ("dims", c_int),
        ("type", c_int64),
        ("element_bytes", c_int64),
        ("shape", c_int64 * MAX_DIMS),
        ("strides", c_int64 * MAX_DIMS),
        ("id", c_uint64),
    )


MessageRecord = c_int64 * 4


class Options(ctypes.Structure):
    _fields_ = (
        ("after", c_char_p),
        ("after_count", c_size_t),
        ("label", c_char_p),
        ("signal", c_char_p),
        ("path", c_void_p),
        ("message", c_void_p),
        ("gpu", ctypes.POINTER(c_int)),
        ("traceparent", c_char_p),
        ("priority", c_int),
        ("listening", c_int),
        ("expect", c_double),
        ("reserved", c_void_p * 4),
    )


class TaskNames(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("argument", c_char_p), ("result", c_char_p))


# The functions that return a sluice_code, with their arguments. Python passes an address as a number.
FUNCTIONS = {
    "init": "ptr ptr",
    "start_tasks": "handle",
    "rank": "handle ptr",
    "size": "handle ptr",
    "stats": "handle ptr",
    "close": "handle",
    "leave": "handle",
    "abort": "handle ptr",
    "delay_signals": "double",
    "gpus": "handle ptr size ptr",
    "alloc": "handle int int64 int ptr ptr",
    "alloc_pinned": "handle int int64 int ptr ptr",
    "free": "handle ptr",
    "attach": "handle int address int64 int ptr ptr ptr",
    "detach": "handle ptr double",
    "address": "handle ptr ptr",
    "describe": "ptr ptr",
    "transpose": "ptr ptr ptr",
    "view": "ptr int64 int64 int ptr ptr ptr",
    "wait": "handle ptr size double",
    "fired": "handle ptr ptr",
    "merge": "handle ptr size ptr",
    "cancel": "handle ptr size ptr",
    "user_event": "handle ptr ptr",
    "trigger": "handle ptr ptr ptr",
    "notify": "handle ptr uint64",
    "unnotify": "handle uint64",
    "next_notified": "handle ptr size ptr double",
    "record_stream": "handle int address ptr",
    "hold_stream": "handle int address ptr size",
    "copy": "handle ptr ptr ptr ptr",
    "copy_fields": "handle ptr ptr size ptr ptr",
    "copy_blocks": "handle ptr ptr ptr size ptr ptr",
    "gather": "handle ptr ptr ptr ptr ptr",
    "scatter": "handle ptr ptr ptr ptr ptr",
    "fill": "handle ptr ptr size ptr ptr",
    "reduce": "handle ptr ptr int ptr ptr",
    "plan_fields": "handle ptr ptr size ptr",
    "plan_blocks": "handle ptr ptr ptr size ptr",
    "plan_start": "handle ptr ptr",
    "plan_free": "handle",
    "counter_new": "handle ptr ptr size ptr",
    "counter_add": "handle ptr uint64 ptr ptr",
    "counter_reached": "handle ptr uint64 ptr ptr",
    "counter_count": "handle ptr ptr",
    "counter_free": "handle ptr",
    "future_get": "handle double ptr",
    "future_free": "handle",
    "send": "handle int int64 ptr ptr ptr",
    "receive": "handle int int64 ptr ptr ptr",
    "send_value": "handle int int64 ptr ptr size ptr ptr",
    "receive_value": "handle int int64 ptr ptr ptr ptr",
    "world": "handle ptr",
    "group_new": "handle ptr ptr size ptr",
    "group_free": "handle",
    "group_barrier": "handle ptr ptr",
    "group_named_barrier": "handle ptr ptr ptr",
    "group_broadcast": "handle int ptr ptr ptr",
    "group_all_reduce": "handle ptr ptr int ptr ptr",
    "group_reduce": "handle int ptr ptr int ptr ptr",
    "group_reduce_scatter": "handle ptr ptr int ptr ptr",
    "group_all_gather": "handle ptr ptr ptr ptr",
    "group_gather": "handle int ptr ptr ptr ptr",
    "group_scatter": "handle int ptr ptr ptr ptr",
    "group_all_to_all": "handle ptr ptr ptr ptr",
    "group_all_to_all_v": "handle ptr ptr ptr ptr size ptr ptr",
    "group_all_gather_value": "handle ptr ptr size ptr",
    "group_broadcast_value": "handle int ptr ptr size ptr",
    "group_all_reduce_value": "handle int64 ptr size int",
    "register": "ptr address address",
    "spawn": "handle ptr int ptr size ptr ptr ptr",
    "task_return": "ptr size",
    "task_check": "",
    "task_stream": "ptr",
}
