from benchmarks.soak.audit import main

main()
