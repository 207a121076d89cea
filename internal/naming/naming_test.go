package naming_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/naming"
)

var pin = "@sha256:" + strings.Repeat("a", 64)

func parse(t *testing.T, images ...string) (refs []imageref.Ref) {
	for _, image := range images {
		ref, err := imageref.Parse(image)
		require.NoError(t, err)
		refs = append(refs, ref)
	}
	return refs
}

func under(t *testing.T, text string) *naming.Place {
	place, err := naming.ParsePlace(text)
	require.NoError(t, err)
	return &place
}

func mappings(t *testing.T, texts ...string) (all []naming.Mapping) {
	for _, text := range texts {
		mapping, err := naming.ParseMapping(text)
		require.NoError(t, err)
		all = append(all, mapping)
	}
	return all
}

func TestNewNames(t *testing.T) {
	for name, test := range map[string]struct {
		rules naming.Rules
		want  map[string]string
	}{
		"as stored": {naming.Rules{Under: under(t, "http://new.test/back/")}, map[string]string{
			"nginx":                       "new.test/back/docker.io/library/nginx:latest",
			"images.test:5000/db:7" + pin: "new.test/back/images.test__5000/db:7" + pin,
		}},
		"original, unless mapped": {naming.Rules{Original: true, Mappings: mappings(t, "docker.io=new.test/hub", "my_host.test=new.test")}, map[string]string{
			"quay.io/acme/agent:1.0": "quay.io/acme/agent:1.0",
			"QUAY.io/acme/agent:2.0": "QUAY.io/acme/agent:2.0",
			"nginx:1":                "new.test/hub/library/nginx:1",
			"my_host.test/app:1":     "new.test/app:1",
		}},
		"the longest prefix, in whole components": {
			naming.Rules{Under: under(t, "rest.test"), Mappings: mappings(t, "quay.io/acme/=a.test/x", "quay.io=b.test", "quay.io/acme/db=c.test/sql")},
			map[string]string{
				"quay.io/acme/web:1":       "a.test/x/web:1",
				"quay.io/acme-labs/web:1":  "b.test/acme-labs/web:1",
				"quay.io/acme/db" + pin:    "c.test/sql" + pin,
				"Quay.io:443/acme/cache:1": "a.test/x/cache:1",
				"quay.io:5000/acme/web:1":  "rest.test/quay.io__5000/acme/web:1",
				"quay.io.test/acme/web:1":  "rest.test/quay.io.test/acme/web:1",
			},
		},
		"Docker Hub's short names": {
			naming.Rules{Mappings: mappings(t, "nginx=n.test/web", "bitnami/redis=n.test/kv", "library=n.test/official", "index.docker.io=n.test/hub", "docker.io/mysql=n.test/db")},
			map[string]string{
				"nginx:1":                         "n.test/web:1",
				"nginx/ingress:1":                 "n.test/web/ingress:1",
				"nginx-exporter:1":                "n.test/official/nginx-exporter:1",
				"bitnami/redis:1":                 "n.test/kv:1",
				"registry-1.docker.io/acme/app:1": "n.test/hub/acme/app:1",
				"mysql:1":                         "n.test/db:1",
			},
		},
		"flat": {naming.Rules{Under: under(t, "quay.io/acme"), Flatten: true}, map[string]string{
			"nginx:1.27": "quay.io/acme/docker-io-library-nginx-7e59ad64326b:1.27",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var refs []imageref.Ref
			for image := range test.want {
				refs = append(refs, parse(t, image)...)
			}
			targets, err := test.rules.Targets(refs)
			require.NoError(t, err)
			for image, want := range test.want {
				assert.Equal(t, want, targets[parse(t, image)[0]].String())
			}
		})
	}
}

func TestFlatNamesDifferAndDoNotDependOnTheRun(t *testing.T) {
	rules := naming.Rules{Under: under(t, "quay.io/acme"), Flatten: true}
	long := strings.Repeat("/deep", 48)
	refs := parse(t, "r.test/a/b-c", "r.test/a-b/c", "r.test/a__b.c", "r-test/a/b/c", "[::1]:5000/a", "Big.test/a", "r.test/a"+long, "r.test/b"+long)
	together, err := rules.Targets(refs)
	require.NoError(t, err, "which it would be if two were the same")
	for _, ref := range refs {
		alone, err := rules.Targets([]imageref.Ref{ref})
		require.NoError(t, err)
		assert.Equal(t, together[ref], alone[ref])
		assert.Regexp(t, `^acme/[a-z0-9]+(-[a-z0-9]+)+$`, alone[ref].Path)
	}
}

func TestRefusedNames(t *testing.T) {
	for want, test := range map[string]struct {
		rules  naming.Rules
		images []string
	}{
		"a.test/app and b.test/app would both go to n.test/app": {
			naming.Rules{Mappings: mappings(t, "a.test=n.test", "b.test=n.test")}, []string{"a.test/app:1", "b.test/app:2", "b.test/app:3"}},
		"a.test/app and n.test/app would both go to n.test/app": {
			naming.Rules{Original: true, Mappings: mappings(t, "a.test=N.test:443")}, []string{"a.test/app:1", "n.test/app" + pin}},
		"a.test/nginx and docker.io/library/nginx would both go to docker.io/library/nginx": {
			naming.Rules{Original: true, Mappings: mappings(t, "a.test=docker.io")}, []string{"a.test/nginx", "nginx:1"}},
		"A.test/app:1 and a.test/app:1 would both go to a.test/app:1": {naming.Rules{Original: true}, []string{"A.test/app:1", "a.test/app:1"}},
		"b.test/app: no --map matches it":                             {naming.Rules{Mappings: mappings(t, "a.test=n.test")}, []string{"a.test/app", "b.test/app:1", "b.test/app:2"}},
		"--map gives nginx more than one target":                      {naming.Rules{Mappings: mappings(t, "nginx=a.test/x", "library/nginx=b.test/x")}, []string{"nginx"}},
		"n.test is a registry, and the name needs a repository":       {naming.Rules{Mappings: mappings(t, "nginx=n.test")}, []string{"nginx"}},
		"no valid host":              {naming.Rules{Original: true}, []string{"my_host.test/app"}},
		"must not be more than 255 ": {naming.Rules{Under: under(t, "n.test/restored")}, []string{"a.test/" + strings.Repeat("x", 245)}},
	} {
		targets, err := test.rules.Targets(parse(t, test.images...))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "\n", "a repository is named once")
		assert.Empty(t, targets)
	}
}

func TestRefusedMappings(t *testing.T) {
	for want, texts := range map[string][]string{
		"needs FROM=TO":  {"", "docker.io"},
		"cannot replace": {"=n.test", "nginx:1.27=n.test/x", "a.test/app:1=n.test/x", "a.test/*=n.test", "https://a.test=n.test", "nginx" + pin + "=n.test/x"},
		"TO needs":       {"a.test=", "a.test=acme", "a.test=n.test/App", "a.test=n.test/app:1", "a.test=n.test/../x", "a.test=https://me:hunter2@n.test"},
	} {
		for _, text := range texts {
			_, err := naming.ParseMapping(text)
			require.ErrorContains(t, err, want, text)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestAMisspeltMappingIsUnused(t *testing.T) {
	rules := naming.Rules{Mappings: mappings(t, "quay.io=n.test", "qauy.io=n.test")}
	assert.Equal(t, rules.Mappings[1:], rules.Unused(parse(t, "nginx", "quay.io/acme/app")))
}
