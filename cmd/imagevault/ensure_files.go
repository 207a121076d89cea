package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagelist"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
)

// readRequests turns the arguments and files into requests. Unlike export, it refuses input that it can read only in part.
func (f *ensureFlags) readRequests(cmd *cobra.Command, args []string, namespace string) (requests []*v1alpha1.ImageRequest, _ error) {
	var entries []imagelist.Entry
	for _, arg := range args {
		entries = append(entries, imagelist.Entry{Image: arg})
	}
	for _, path := range f.files {
		read, err := awaitList(cmd, path)
		if err != nil {
			return nil, fmt.Errorf("cannot use -f %q: %w", path, err)
		}
		entries = append(entries, read...)
	}
	byNamespace, err := f.requestedImages(entries, namespace)
	if err != nil {
		return nil, err
	}
	if len(byNamespace) == 0 {
		return nil, errors.New("the input names no image")
	}
	mentioned := sets.New[string]()
	for _, entry := range entries {
		if !entry.Guess {
			mentioned.Insert(entry.Image)
		}
	}
	for _, entry := range entries {
		if entry.Guess && !mentioned.Has(entry.Image) {
			mentioned.Insert(entry.Image)
			progressOf(cmd).Printf("%s: %s only looks like an image, and is left out. To take it, add it as an argument.", entry.Place(), kube.PlainText(entry.Image))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byNamespace)) {
		for images := range slices.Chunk(byNamespace[name], v1alpha1.MaxRequestedImages) {
			requests = append(requests, &v1alpha1.ImageRequest{ObjectMeta: metav1.ObjectMeta{Namespace: name}, Spec: v1alpha1.ImageRequestSpec{Images: images}})
		}
	}
	return requests, nil
}

// requestedImages groups the images by namespace, without repeats. Each gets the pull secrets of its service account
// in the manifests, since the cluster may not have that account yet.
func (f *ensureFlags) requestedImages(entries []imagelist.Entry, fallback string) (map[string][]v1alpha1.RequestedImage, error) {
	namespaceOf := func(entry imagelist.Entry) string {
		if entry.Owner == nil {
			return fallback
		}
		return cmp.Or(entry.Owner.Namespace, fallback)
	}
	accountOf := func(entry imagelist.Entry) [2]string {
		return [2]string{namespaceOf(entry), cmp.Or(entry.ServiceAccount, "default")}
	}
	accounts := map[[2]string][]string{}
	for _, entry := range entries {
		if entry.IsAccount() {
			accounts[accountOf(entry)] = entry.PullSecrets
		}
	}
	byNamespace, seen := map[string][]v1alpha1.RequestedImage{}, sets.New[string]()
	for _, entry := range entries {
		if entry.IsAccount() || entry.Guess && entry.Err == nil {
			continue
		}
		namespace := namespaceOf(entry)
		if err := checkEntry(entry, namespace); err != nil && entry.File == "" {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Place(), err)
		}
		secrets := slices.Concat(f.pullSecrets, entry.PullSecrets, accounts[accountOf(entry)])
		image := v1alpha1.RequestedImage{
			Image: entry.Image, ServiceAccountName: entry.ServiceAccount, ImagePullSecrets: secrets[:min(len(secrets), v1alpha1.MaxImagePullSecrets)],
		}
		if entry.Owner != nil && entry.Owner.PodLabels != nil {
			image.Pod = &v1alpha1.RequestedPod{Labels: entry.Owner.PodLabels}
		}
		if key := fmt.Sprint(namespace, " ", image.Image, " ", image.ServiceAccountName, image.ImagePullSecrets, image.Pod); !seen.Has(key) {
			seen.Insert(key)
			byNamespace[namespace] = append(byNamespace[namespace], image)
		}
	}
	return byNamespace, nil
}

func checkEntry(entry imagelist.Entry, namespace string) error {
	switch {
	case entry.Err != nil:
		return entry.Err
	case entry.Warning != "":
		return errors.New(entry.Warning)
	case entry.Kustomized:
		return errors.New("a kustomization may change its namespace, labels and pull secrets: pipe kustomize build into -f -")
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return fmt.Errorf("invalid namespace %.100q", namespace)
	}
	_, err := imageref.Parse(entry.Image)
	return err
}
