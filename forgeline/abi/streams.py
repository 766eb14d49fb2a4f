"""What a stream's header declares: its state, its C functions and its C++ range."""

from __future__ import annotations

from forgeline.abi.identifiers import c_field_names
from forgeline.abi.scalars import SCALAR_TYPES, declaration
from forgeline.contract.signature import Signature, StateField


def state_tag(name: str, namespace: str) -> str:
    """The struct is in no namespace, so its tag spells out the function's."""
    return "".join(f"{part}_" for part in namespace.split("::") if part) + f"{name}_state"


def _member(field: StateField, name: str) -> str:
    pointers = {"buffer": "fl_buffer_t *", "memory": "void *"}
    text = declaration(pointers.get(field.role) or SCALAR_TYPES[field.type].c_name, name)
    return text if field.count == 1 else f"{text}[{field.count}]"


def state_struct(signature: Signature, tag: str) -> str:
    members = [_member(*pair) for pair in zip(signature.state, c_field_names(signature), strict=True)]
    rest = "".join(f"    {member};\n" for member in members[1:])
    return f"struct {tag} {{\n    {members[0]}; /* 0 before the first item, and -1 after the end */\n{rest}}};\n"


def item_functions(signature: Signature, name: str) -> str:
    types = [SCALAR_TYPES[type_].c_name for type_ in signature.result_types]
    items = ", ".join(declaration(declaration(type_, "*"), f"item_{at}") for at, type_ in enumerate(types))
    return f"""\
/* Returns 1 for an item, 0 at the end and ever after, or a negative code, which also ends the stream. */
int {name}_next({name}_state *state, {items});

/* Produce up to `capacity` items, into an array for each member. Returns how many, or a negative code. */
int {name}_fill({name}_state *state, int32_t capacity, {items.replace("item_", "items_")});

/* Free what the state holds. It may be called at any time after init, also one that failed, and more than once. */
void {name}_finalize({name}_state *state);

/* As fill, with the arrays in a table. A negative capacity finalizes. */
int {name}_step(void *state, int32_t capacity, void **items);"""


def cpp_range(signature: Signature, name: str, parameters: list[str], arguments: list[str]) -> str:
    types = [SCALAR_TYPES[type_].c_name for type_ in signature.result_types]
    is_tuple = signature.results is not None and signature.results.is_tuple
    members = [f"&std::get<{at}>(item_)" for at in range(len(types))] if is_tuple else ["&item_"]
    return f"""\
/* For `for (auto item : {name}(...))`. An error ends the loop early, and status() is then its code. */
class {name}_range {{
public:
    typedef {f"std::tuple<{', '.join(types)}>" if is_tuple else types[0]} value_type;

    class iterator {{
    public:
        typedef std::input_iterator_tag iterator_category;
        typedef {name}_range::value_type value_type;
        typedef std::ptrdiff_t difference_type;
        typedef const value_type *pointer;
        typedef const value_type &reference;

        explicit iterator({name}_range *range = nullptr) : range_(range), item_() {{
            if (range_) ++*this;
        }}
        iterator &operator++() {{
            const int status = {name}_next(&range_->state_, {", ".join(members)});
            if (status < 0) range_->status_ = status;
            if (status <= 0) range_ = nullptr;
            return *this;
        }}
        iterator operator++(int) {{
            const iterator before = *this;
            ++*this;
            return before;
        }}
        reference operator*() const {{ return item_; }}
        bool operator==(const iterator &other) const {{ return range_ == other.range_; }}
        bool operator!=(const iterator &other) const {{ return range_ != other.range_; }}

    private:
        {name}_range *range_;
        value_type item_;
    }};

    explicit {name}_range({", ".join(parameters)}) {{
        this->status_ = {name}_init({", ".join(["&this->state_", *arguments])});
    }}
    {name}_range({name}_range &&other) noexcept : state_(other.state_), status_(other.status_) {{
        other.state_ = {name}_state();
        other.state_.resume = -1;
    }}
    ~{name}_range() {{ {name}_finalize(&state_); }}

    iterator begin() {{ return iterator(this); }}
    iterator end() {{ return iterator(); }}
    int status() const {{ return status_; }}

private:
    {name}_state state_;
    int status_;
}};

inline {name}_range {name}({", ".join(parameters)}) {{
    return {name}_range({", ".join(arguments)});
}}"""
