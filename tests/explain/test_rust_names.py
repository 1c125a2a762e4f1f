import pytest

from memwatch.explain.rust_names import demangled


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        (
            "polars_core::frame::DataFrame::slice::h0123456789abcdef",
            "polars_core::frame::DataFrame::slice",
        ),
        (
            "_$LT$alloc..vec..Vec$LT$T$GT$$u20$as$u20$core..clone..Clone$GT$::clone::h0123456789abcdef",
            "alloc::vec::Vec::clone",
        ),
        ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
        (
            "_RNvMsr_NtCs3ssYzQotkvD_3std4pathNtB5_7PathBuf3newCs15kBYyAo9fc_7mycrate",
            "std::path::PathBuf::new",
        ),
        ("_RINvCs7qp2U7fqm6G_7mycrate7exampleTlmEEB2_", "mycrate::example"),
        ("_RNvXCs15kBYyAo9fc_7mycrateNtB2_7ExampleNtB2_5Trait3foo", "mycrate::Example::foo"),
        ("_RNvC", "_RNvC"),
        ("_RB_", "_RB_"),
        ("tensorflow::Tensor::Tensor", "tensorflow::Tensor::Tensor"),
    ],
)
def test_a_rust_symbol_gives_its_path_and_any_other_stays(symbol, name):
    assert demangled(symbol) == name
