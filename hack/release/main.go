// Command release builds the last release and downloads its modules, which the test cluster cannot
// do, having no route out. `make test` runs it.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/imagevault/imagevault/test/release"
)

func main() {
	_, err := release.Prepare()
	if errors.Is(err, release.ErrNoHistory) {
		// Go shows a skip only with -v. In CI the tests themselves fail, so that the others still run.
		fmt.Fprintln(os.Stderr, "SKIPPED the compatibility tests:", err)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}
