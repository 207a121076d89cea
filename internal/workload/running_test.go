package workload_test

import (
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/workload"
)

func TestWhatAStatusSaysOfATag(t *testing.T) {
	tag, d := imageref.Ref{Host: "docker.io", Path: "library/app", Tag: "2"}, digest.FromString("manifest")
	id, config := "docker.io/library/app@"+d.String(), digest.FromString("config").String()
	for name, c := range map[string]struct {
		image, imageID string
		generation     int64
		current        bool
		want           workload.Run
	}{
		"the usual":                   {"docker.io/library/app:2", id, 0, true, workload.Run{Digest: d}},
		"under cri-dockerd":           {"app:2", "docker-pullable://app@" + d.String(), 2, true, workload.Run{Digest: d}},
		"the tag moved on":            {config, id, 1, true, workload.Run{Digest: d}},
		"untagged, after an update":   {config, id, 2, false, workload.Run{Digest: d, ReportedAs: id}},
		"known by another tag":        {"app:latest", id, 1, true, workload.Run{Digest: d, ReportedAs: "docker.io/library/app:latest"}},
		"known in another repository": {"app:2", "a.test/app@" + d.String(), 1, true, workload.Run{Digest: d, ReportedAs: "a.test/app@" + d.String(), Foreign: true}},
		"just after an update":        {"app:1", id, 2, false, workload.Run{Digest: d, ReportedAs: id}},
		"side-loaded":                 {"app:2", d.String(), 1, true, workload.Run{}},
	} {
		status := &corev1.ContainerStatus{Image: c.image, ImageID: c.imageID}
		assert.Equal(t, c.current, workload.Describes(status, tag, c.generation), name)
		assert.Equal(t, c.want, workload.RunOf(status, tag, c.current), name)
	}
}
