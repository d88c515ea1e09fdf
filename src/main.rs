fn main() -> std::process::ExitCode {
    bench_serving::main()
}
