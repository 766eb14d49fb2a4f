"""Small sources for projects under test."""

import textwrap

IMPORT = "import forgeline as fl\n"


def generator(name, value="self.gain", body="", aliases=""):
    """A generator whose output at x is x plus `value`. It takes 10 lines; `body` is line 9 of them."""
    return textwrap.dedent(f"""

        {f"@fl.alias({aliases})" if aliases else ""}
        @fl.generator(name="{name}")
        class Generator_{name}:
            gain = fl.GeneratorParam(1)
            output = fl.OutputBuffer(fl.Int(32), 1)
            def generate(self):
                {body or "pass"}
                x = fl.Var("x"); self.output[x] = x + ({value})
    """)


def source(name, value="self.gain", body="", aliases="", imports=""):
    """A file with one generator: `imports` is on line 1, `body` on line 10 and `value` on line 11."""
    return f"import forgeline as fl; {imports}\n" + generator(name, value, body, aliases)


def caller(*headers):
    """A C program that prints what each header's function gives at x = 0."""
    includes = "".join(f'#include "{header}.h"\n' for header in headers)
    calls = "".join(
        f"    if ({header.rpartition('/')[2]}(out)) return 1;\n"
        '    fl_buffer_copy_to_host(out);\n    printf("%d ", (int)values[0]);\n'
        for header in headers
    )
    return f"""\
#include <stdio.h>
#include "forgeline_runtime.h"
{includes}
int main(void) {{
    int32_t values[8];
    fl_buffer_t *out = fl_buffer_wrap_1d(values, FL_INT32, 8);
{calls}    fl_buffer_free(out);
    return 0;
}}
"""


def printing(expression, *includes):
    """A C program that prints an integer."""
    lines = ["#include <stdio.h>", *(f'#include "{header}"' for header in includes)]
    return "\n".join([*lines, f'int main(void) {{ printf("%d", {expression}); return 0; }}', ""])
