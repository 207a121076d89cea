package lab

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"

	"go.yaml.in/yaml/v3"
)

// Kustomize has the real kustomize apply an images block to a pod with these images, and returns the pod's new images.
func Kustomize(t T, block string, images ...string) []string {
	t.Helper()
	var containers []object
	for _, image := range images {
		containers = append(containers, object{"image": image})
	}
	pod, err := json.Marshal(object{"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": "app"}, "spec": object{"containers": containers}})
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "pod.json"), pod, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [pod.json]\n"+block), 0o600))

	var stderr bytes.Buffer
	cmd := exec.Command(Tool(t, "kustomize"), "build", dir)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("kustomize: %v\n%s\n%s", err, &stderr, block)
	}
	var built struct {
		Spec struct{ Containers []struct{ Image string } }
	}
	must(t, yaml.Unmarshal(output, &built))
	var result []string
	for _, container := range built.Spec.Containers {
		result = append(result, container.Image)
	}
	if len(result) != len(images) {
		t.Fatalf("kustomize made %d images of %d:\n%s", len(result), len(images), output)
	}
	return result
}
