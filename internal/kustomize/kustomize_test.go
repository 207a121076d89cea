package kustomize_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kustomize"
	"github.com/imagevault/imagevault/test/lab"
)

func parse(t *testing.T, image string) imageref.Ref {
	ref, err := imageref.Parse(image)
	require.NoError(t, err)
	return ref
}

// at is the digest that an image has in these tests.
func at(image string) string { return "@" + digest.FromString(image).String() }

// block restores images to repositories, from a store that also has the others.
func block(t *testing.T, moves map[string]string, others ...string) string {
	targets := map[imageref.Ref]imageref.Ref{}
	restored := map[imageref.Ref]digest.Digest{}
	for image, to := range moves {
		ref := parse(t, image)
		targets[ref] = parse(t, to)
		if restored[ref] = ref.Digest; ref.Digest == "" {
			restored[ref] = digest.FromString(image)
		}
	}
	var stored []imageref.Ref
	for _, image := range others {
		stored = append(stored, parse(t, image))
	}
	plan, err := kustomize.NewPlan(targets, stored)
	require.NoError(t, err)
	text, err := plan.Block(restored)
	require.NoError(t, err)
	return string(text)
}

func TestWithTheRealKustomize(t *testing.T) {
	const untouched = ""
	for name, test := range map[string]struct {
		moves  map[string]string
		others []string
		want   map[string]string
	}{
		"every spelling keeps its tag and digest": {
			moves: map[string]string{"nginx:1": "n.test/web", "nginx:2": "n.test/web", "acme/app:1": "n.test/app", "r.test:5000/db:7": "n.test:5000/db", "[::1]:5000/db:7": "n.test/six", "true:1": "n.test/true"},
			want: map[string]string{
				"nginx": "n.test/web", "nginx:1": "n.test/web:1", "library/nginx:2": "n.test/web:2", "docker.io/nginx:1": "n.test/web:1",
				"docker.io/library/nginx:2": "n.test/web:2", "index.docker.io/library/nginx:1": "n.test/web:1",
				"nginx" + at("nginx:1"): "n.test/web" + at("nginx:1"), "nginx:2" + at("nginx:2"): "n.test/web:2" + at("nginx:2"),
				"acme/app:1": "n.test/app:1", "docker.io/acme/app:1": "n.test/app:1", "r.test:5000/db:7": "n.test:5000/db:7",
				"[::1]:5000/db:7": "n.test/six:7", "true:1": "n.test/true:1",
				"nginx-exporter:1": untouched, "nginx/ingress:1": untouched, "nginx:5000/app": untouched, "quay.io/nginx:1": untouched, "r.test/db:7": untouched,
			},
		},
		"a dot matches only a dot": {
			moves: map[string]string{"a.eu.test/app": "n.test/dot", "a-eu.test/app": "n.test/dash", "r.test/my.app": "n.test/my", "x.y": "n.test/xy", "docker.io/r.test/app": "n.test/hub"},
			want: map[string]string{
				"a.eu.test/app": "n.test/dot", "a-eu.test/app": "n.test/dash", "r.test/my.app": "n.test/my", "x.y": "n.test/xy",
				"r.test/my-app": untouched, "x-y": untouched, "r.test/app": untouched,
			},
		},
		"a new name is not renamed again": {
			moves: map[string]string{"a.test/app": "b.test/app", "b.test/app": "docker.io/library/app", "app": "e.test/app", "c.test/x": "z-z.test/x", "z.z.test/x": "n.test/x"},
			want: map[string]string{
				"a.test/app:1": "b.test/app:1", "b.test/app:1": "docker.io/library/app:1", "app:1": "e.test/app:1", "c.test/x": "z-z.test/x",
			},
		},
		"what was not restored stays where it is": {
			moves:  map[string]string{"nginx:1.2": "n.test/web", "nginx": "n.test/web", "nginx:3": "n.test/web", "nginx:4" + at("four"): "n.test/web"},
			others: []string{"nginx:1-2", "nginx:3" + at("old"), "nginx:5" + at("nginx"), "nginx:6"},
			want: map[string]string{
				"nginx": "n.test/web", "library/nginx:latest": "n.test/web:latest", "nginx:1.2": "n.test/web:1.2", "nginx:3": "n.test/web:3",
				"nginx:3" + at("nginx:3"): "n.test/web:3" + at("nginx:3"), "nginx" + at("nginx:3"): "n.test/web" + at("nginx:3"),
				"nginx:4" + at("four"): "n.test/web:4" + at("four"), "nginx:5" + at("nginx"): "n.test/web:5" + at("nginx"),
				"nginx:1-2": untouched, "nginx:3" + at("old"): untouched, "nginx" + at("old"): untouched, "nginx:4": untouched, "nginx:6": untouched,
			},
		},
		"original names need no entry": {moves: map[string]string{"nginx": "nginx"}, want: map[string]string{"nginx": untouched}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			images := slices.Collect(maps.Keys(test.want))
			for i, got := range lab.Kustomize(t, block(t, test.moves, test.others...), images...) {
				if want := test.want[images[i]]; want == untouched {
					assert.Equal(t, images[i], got)
				} else {
					assert.Equal(t, want, got, images[i])
				}
			}
		})
	}
}

func TestAnOrdinaryBlockIsPlain(t *testing.T) {
	assert.Equal(t, strings.Join([]string{"images:", "- name: quay.io/acme/app", "  newName: n.test/app", ""}, "\n"),
		block(t, map[string]string{"quay.io/acme/app:1": "n.test/app", "quay.io/acme/app:2": "n.test/app"}, "quay.io/acme/app"+at("quay.io/acme/app:1")))
}

func TestASwapIsRefused(t *testing.T) {
	a, b := parse(t, "a.test/app"), parse(t, "b.test/app")
	_, err := kustomize.NewPlan(map[imageref.Ref]imageref.Ref{a: b, b: a}, nil)
	assert.ErrorContains(t, err, "a.test/app takes the name of b.test/app in a cycle")
}
