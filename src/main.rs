/// Each chunk makes several small allocations inside the HTTP and event-stream libraries.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bench_serving::main()
}
