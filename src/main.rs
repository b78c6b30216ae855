#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    mcpgate::child::run_stage().unwrap_or_else(mcpgate::cli::main)
}
