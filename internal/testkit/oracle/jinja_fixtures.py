"""Write what jinja2, as transformers sets it up, makes of snippets and of the makers' templates.

EAGLET_TEST_TEMPLATES names the folder trl/chat_templates of trl 1.21.0. An argument sets the number
of random programs, for a longer comparison than the committed one.
"""

import json
import os
import random
import sys
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template

from chat_fixtures import PACKAGE, write_json
from chat_format_fixtures import EDIT, conversations, exchange
from chat_tool_fixtures import WEATHER, say
from jinja_programs import VARIABLES, program
from kimi_typescript_fixtures import text_digest

MOMENT = datetime(2026, 3, 7, 15, 4, 9)

SNIPPETS = [
    "a {{ 1 }}{%- if true %}b{% endif %}",
    "{% if true %}{{ 1 }}\nb{% endif %}",
    "{% if true %}{% endif %}\n\nb\n\n",
    "  {% if true %}\n\t {# it's #}\n  a\n  {{ 1 }} {% endif %}\n b",
    "a\n  {%+ if true +%}\nb {{- 1 -}} \n c {#- x -#} d{% endif -%}\n\n e",
    "a\r\nb\rc{% if true %}\r\n{{ 'd\r\ne' }}{% endif %}\r\n",
    'it\'s a \\n \\ "b" { } %} }} #}',
    r"""{{ '\r\t\u00e9\x41\101\U0001F600\q\\n\'\"' }}{{ "'}}%}" }}""" + "{{ 'a\\\nb' }}",
    "[{{ spaced | trim }}|{{ spaced|trim() }}|{{ 'xax' | trim('x') }}|{{ ' | trim' }}]",
    "[{{ spaced.strip() }}|{{ spaced.lstrip() }}|{{ spaced.rstrip( ) }}]",
    "{{ {'b': {'a': 1}} | tojson }}{{ value | tojson }}",
    "{{ value | tojson(indent=2) }}",
    "{{ value | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{% macro down(n) %}{{ n }}{% if n %}{{ down(n - 1) }}{% endif %}{% endmacro %}{{ down(3) }}",
    "{% macro one() %}.{% endmacro %}{% for i in range(250) %}{{ one() }}{% endfor %}",
    "{% set block %}\n  a\n{% endset %}[{{ block }}]",
    "{{ value | string }}{% for item in value.z %} {{ item|string }}{% endfor %}{{ no | string }}",
    "{{ 'a, b, é, c'.split(', ', 2) | tojson }}{{ spaced.split( ' ' , 1 )[1].split('b')[0] }}",
    "{{ strftime_now('%d %b %Y') }}{{ strftime_now('Monday 1 Jan: %A %a %B %-d %e %j') }}",
    "{{ strftime_now('%F %T %H %I %-I %p %y %-m %% %Z%z') }}",
    "{{ true is sameas true }} {{ 1 is sameas true }} {{ no is not sameas false }} {{ none }}",
    "{{ t.find('Σ') }} {{ s[1:3] }} {{ s.split(',', i - 2) }} {{ 2.0 }} {{ [none, (1,), 'é'] }}",
    "{{ '<' + t|safe + '\"' }}{{ '<' ~ t|safe }}{{ (t|safe|trim|string)[:3] + '>' }}",
    "{% for n in numbers %}{{ x }}{% set x = n %}{% endfor %}{{ x }}",
    "{% for n in numbers %}[{{ x }}]{% endfor %}{% set x = 1 %}",
    "{% for n in numbers %}[{{ x }}]{% endfor %}{% if true %}{% set x = 1 %}{% endif %}",
    "{% macro f() %}{{ n }}{{ y }}{% endmacro %}{% set y = 1 %}"
    "{% for n in words %}{{ f() }}{% endfor %}",
    "{% for n in numbers %}{% break %}{% else %}else{% endfor %}",
    "{% set ns = namespace(go=true) %}{% for n in numbers if ns.go %}{{ n }}"
    "{% set ns.go = false %}{% endfor %}",
    "{% if words|select('none') %}true{% endif %}{% set g = words|map('upper') %}"
    "{{ g|join }}{{ g|join }}",
    "{{ d.items is callable }} {{ d['items'] }} {{ d.B['items'] is defined }} [{{ d.update }}]",
    "{{ d.B['items']['type'] is defined }} {{ s.title is defined }} {{ nothing.a is defined }}",
    "{{ no is iterable }} {{ no is sequence }} {{ nothing is iterable }} {{ d is sequence }}",
    "{{ nothing|default('a') }} {{ no|length }} {{ 1 in no }} {{ nothing|map('int')|list }}",
    "{{ -7 // 2 }} {{ -7 % 2 }} {{ 4 / 2 }} {{ 2.5|round }} {{ '3.9'|int }}",
    "{{ big }} {{ big > 1 }} {{ [big]|tojson }}",
    "{{ {1: 'a', true: 'b', 1.0: 'c', none: 0}|tojson }} {{ 'ß ǆa ΑΣ'.title() }} {{ 'İß'|upper }}",
    "{% set many = dict(a=1, b=2, c=3, d=4, e=5, f=6, g=7, h=8, i=9, j=0) %}"
    "{{ many.a }}{{ many.j }}{{ dict(many, b=0, k=1) }}{{ 1 in many }}",
    "{{ rows.0.k }}{{ 1, 2 }}{{ [1, 2,][-1] }}{{ 1_0 + 1e1 }}{{ not 1 in numbers }}{{+ 1 }}",
    "{% if false %}{{ 1|no_such_filter }}{% endif %}",
]

# jinja2 fails on each of these.
FAULTY = """
    {{ no.a }}; {{ no[0] }}; {{ 'a' + no }}; {{ 'a' + nothing }}; {{ 'a' + 1 }}; {{ no > 1 }};
    {{ no() }}; {{ no|int }}; {{ no|tojson }}; {{ 'a' in nothing }}; {{ nothing|length }};
    {{ nothing[1:] }}; {% for a in nothing %}{% endfor %}; {{ s|items|list }}; {{ s.items() }};
    {{ words.append(1) }}; {{ d.pop('a') }}; {{ words|select|length }}; {{ d.keys()|tojson }};
    {% set d.a = 1 %}; {% set a, b = words %}; {{ range(100001)|length }}; {{ 1 // 0 }};
    {% break %}; {% if 1 %}; {% endif %}; {{ }}; {{ (1 }}; {{ 1|no_such_filter }};
    {% macro f(a) %}{% endmacro %}{{ f(1, 2) }}; {{ namespace(_a=1) }}; {{ [1, 'a']|sort }}
"""
SNIPPETS += [source.strip() for source in FAULTY.split(";")]


def rendering(source: str, variables: dict[str, Any]) -> str | None:
    try:
        return _compile_jinja_template(source).render(strftime_now=MOMENT.strftime, **variables)
    except Exception:
        return None


def histories() -> list[dict[str, Any]]:
    """Return conversations beyond those of chat_format_fixtures.py, odd ones among them."""
    question, answer = say("user", "Why?"), say("assistant", " So. ")
    call, result = exchange("", ("a1B2c3D4e", "get_weather", {"place": "<Oslo> & 'é'"}))
    thought = dict.fromkeys(["reasoning", "reasoning_content", "thinking"], "\nHm.\n")
    parts = [{"type": "text", "text": " a "}, {"type": "text", "text": "é"}]
    schema = {
        "type": "object",
        "properties": {
            "items": {"type": "array"},
            "rows": {"type": "array", "items": EDIT["parameters"], "nullable": True},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "<&>"},
            "either": {"oneOf": [{"type": "object"}, {"type": "string", "default": ""}]},
            "Any": {},
        },
        "required": ["unit"],
    }
    odd = {"name": "odd", "description": "It's <odd>.", "parameters": schema}
    named = [
        ([say("developer", "Be brief."), question], []),
        ([question, answer, say("system", "Be brief."), question], []),
        ([say("system", ""), say("user", ""), say("assistant", ""), say("user", "\n")], []),
        ([question, answer | thought], []),
        ([question, answer | thought, question, call | thought, result], [WEATHER]),
        ([question, say("assistant", "<think>\na\n</think>\n\nb"), question], []),
        ([question, call | {"content": None}, result], [WEATHER]),
        ([question, call | {"content": "Well."} | thought, result, question], [WEATHER]),
        ([m | {"content": parts} for m in [say("system", ""), question, answer, question]], []),
        ([question | {"content": [{"type": "image"}, *parts]}], []),
        ([question, call, result | {"content": parts, "name": "get_weather"}], [odd]),
        ([question], [odd]),
        ([question], [{"name": "bare"}]),
    ]
    return [{"messages": messages, "tools": tools} for messages, tools in named]


def contexts() -> list[dict[str, Any]]:
    """Return the variables for each rendering of a published template."""
    settings: list[dict[str, Any]] = [
        {},
        {"enable_thinking": False, "thinking": False, "add_generation_prompt": False},
        {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
        {"preserve_thinking": True, "clear_thinking": False},
    ]
    made = []
    for i, case in enumerate(conversations() + histories()):
        tools = [{"type": "function", "function": function} for function in case["tools"]]
        for setting in settings[0], settings[1 + i % 3]:
            messages = json.loads(json.dumps(case["messages"]))
            for call in (call for m in messages for call in m.get("tool_calls", [])):
                if not setting or i % 2:
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            variables = {"messages": messages, "tools": tools or None, "documents": None}
            variables |= {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
            made.append(variables | setting)
    return made


def main() -> None:
    warnings.simplefilter("ignore", SyntaxWarning)
    rng, count = random.Random(0), int(sys.argv[1]) if sys.argv[1:] else 1200
    programs = sorted({program(rng) for _ in range(count)})
    variables = VARIABLES | {
        "spaced": "\x1f\u3000 a b\x0b\xa0\x1c",
        "value": {"z": [1, 2.0, 1e-7, 1e22, None, True, [], {}], "a": '<é😀>&"\\\n\x01\x7f\u2028'},
    }
    published, chats = {}, contexts()
    for path in sorted(Path(os.environ["EAGLET_TEST_TEMPLATES"]).glob("*.jinja")):
        texts = [rendering(path.read_text(encoding="utf-8"), chat) for chat in chats]
        published[path.stem] = text_digest("".join("!" if t is None else t + "\0" for t in texts))
    expected = {
        "moment": MOMENT.isoformat() + "Z",
        "variables": variables,
        "snippets": {source: rendering(source, variables) for source in SNIPPETS},
        "programs": {source: rendering(source, variables) for source in programs},
        "chats": chats,
        "published": published,
    }
    write_json(PACKAGE / "internal" / "pyjinja" / "testdata" / "expected.json", expected)


if __name__ == "__main__":
    main()
