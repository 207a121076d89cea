//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/storetest"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
)

// BenchmarkLookup counts the requests for a few tags in a repository of 2,000, beside the same in a
// repository of 20, and beside the last release.
func BenchmarkLookup(b *testing.B) {
	const ours = "../../bin/imagevault"
	output, err := exec.Command("make", "--silent", "-C", "../..", "build").CombinedOutput()
	require.NoError(b, err, string(output))
	released, server := release.Last(b).Program, lab.StartMinIO(b)
	small, large := newTaggedStore(b, server, 20), newTaggedStore(b, server, 2_000)

	restore := func() []string { return []string{"restore", "--to", lab.StartRegistry(b).Host} }
	verify := func() []string { return []string{"verify"} }
	for _, work := range []struct {
		name    string
		tags    int
		command func() []string
	}{
		{"restore one tag", 1, restore},
		{"restore five tags", 5, restore},
		{"verify one tag", 1, verify},
		{"verify five tags", 5, verify},
		{"copy one tag", 1, func() []string { return []string{"copy", "--to", b.TempDir()} }},
	} {
		requests := large.count(b, ours, work.command(), work.tags)
		report(
			figure{name: work.name + " among 2,000, beside 20", unit: "requests", ours: requests, peer: small.count(b, ours, work.command(), work.tags), atMost: 1},
			figure{name: work.name + " among 2,000, beside the release", unit: "requests", ours: requests, peer: large.count(b, released, work.command(), work.tags)},
		)
	}

	// To say what a prune would free, forget must do all that a prune's dry run does. That part is left out.
	forget := func(s taggedStore) float64 {
		return s.count(b, ours, []string{"forget"}, 1) - s.count(b, ours, []string{"prune", "--dry-run"}, 0)
	}
	report(figure{name: "forget one tag among 2,000, less a dry prune, beside 20", unit: "requests", ours: forget(large), peer: forget(small), atMost: 1})
}

// taggedStore has one repository, with an image for each tag.
type taggedStore struct {
	*storetest.Bucket
	tags []string
}

func newTaggedStore(b *testing.B, server *lab.MinIO, tags int) taggedStore {
	s := taggedStore{Bucket: storetest.NewBucket(b, server)}
	for i := range tags {
		tag := fmt.Sprint("v", i)
		s.tags = append(s.tags, s.AddHold(store.CommandLine, tag, s.AddImage(tag)).Reference.String())
	}
	s.Flush()
	return s
}

// count runs a command on the first few tags, and returns its requests. A listing counts once.
func (s taggedStore) count(b *testing.B, program string, command []string, tags int) float64 {
	cmd := exec.Command(program, slices.Concat(command, []string{"--store", "s3://" + s.Counted.Bucket, "--s3-endpoint", s.Endpoint}, s.tags[:tags])...)
	cmd.Env = append(os.Environ(), "AWS_ACCESS_KEY_ID="+lab.AccessKey, "AWS_SECRET_ACCESS_KEY="+lab.SecretKey)
	cost := s.Measure(func() {
		output, err := cmd.CombinedOutput()
		require.NoError(b, err, string(output))
	})
	require.Positive(b, cost.Requests)
	return float64(cost.Requests)
}
