// Package mpitest runs programs under real MPI launchers, on Linux and as root. Launchers listen on
// every address, so each runs in a network namespace that reaches nothing outside the test.
//
// The tests that use it are skipped unless EAGLET_TEST_MPI names a folder
// with installations in mpich/ and openmpi/, such as .ci/mpi makes.
package mpitest
