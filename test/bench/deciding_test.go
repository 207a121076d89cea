//go:build bench

package bench

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/cluster"
)

var goResult = regexp.MustCompile(`(?m)^Benchmark(Decide|Serve)/(\S+)\s+\d+\s+([\d.]+) ns/op`)

// BenchmarkDeciding brings the admission package's own benchmarks into the table. They use one core,
// so the time includes that of collecting their garbage.
func BenchmarkDeciding(b *testing.B) {
	output := cluster.Run(b, "go", "test", "-trimpath", "-vet=off", "-run", "^$", "-bench", "^Benchmark(Decide|Serve)$", "-cpu", "1", "./webhook/internal/admission")
	results := goResult.FindAllStringSubmatch(output, -1)
	require.NotEmpty(b, results, output)
	for _, result := range results {
		nanoseconds, err := strconv.ParseFloat(result[3], 64)
		require.NoError(b, err)
		row := figure{name: "decide, ", unit: "µs", ours: nanoseconds / 1000, atMost: 50}
		if result[1] == "Serve" {
			row.name, row.atMost = "decide with JSON in and out, ", 0
		}
		row.name += strings.NewReplacer("_", " ", "/", ", ").Replace(result[2])
		report(row)
	}
}
