package lab

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
)

// Registry is a running stock registry, which speaks plain HTTP.
type Registry struct {
	// Host is an address such as 127.0.0.1:41234.
	Host string
	// Stop kills the server before the test ends.
	Stop func()
}

type object = map[string]any

// StartRegistry starts an empty registry that accepts pushes and deletions.
func StartRegistry(t T) *Registry {
	t.Helper()
	return StartRegistryIn(t, t.TempDir())
}

// StartRegistryIn is [StartRegistry] with its files in dir.
func StartRegistryIn(t T, dir string) *Registry {
	t.Helper()
	return startRegistry(t, object{"filesystem": object{"rootdirectory": dir}, "delete": object{"enabled": true}})
}

// ServeDirectory starts a read-only registry on a store in a directory.
func ServeDirectory(t T, dir string) *Registry {
	t.Helper()
	return startRegistry(t, readOnly("filesystem", object{"rootdirectory": dir}))
}

// ServeBucket starts a read-only registry on a store in a bucket of the MinIO at endpoint.
func ServeBucket(t T, endpoint, bucket, prefix string) *Registry {
	t.Helper()
	return startRegistry(t, readOnly("s3", object{
		"regionendpoint": endpoint, "region": Region, "accesskey": AccessKey, "secretkey": SecretKey,
		"bucket": bucket, "rootdirectory": "/" + prefix,
	}))
}

func readOnly(driver string, settings object) object {
	return object{
		driver: settings,
		// Clients refuse redirects to private addresses.
		"redirect":    object{"disable": true},
		"maintenance": object{"readonly": object{"enabled": true}, "uploadpurging": object{"enabled": false}},
	}
}

func startRegistry(t T, storage object) *Registry {
	t.Helper()
	program, host := Tool(t, "docker-registry"), ReserveAddress(t)
	config, err := json.Marshal(object{"version": "0.1", "storage": storage, "http": object{"addr": host}})
	must(t, err)
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, config, 0o600))
	cmd := exec.Command(program, "serve", path)
	cmd.Env = []string{} // REGISTRY_* and AWS_* would override the file
	return &Registry{Host: host, Stop: serve(t, cmd, "http://"+host+"/v2/")}
}
