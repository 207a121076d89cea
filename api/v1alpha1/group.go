// Package v1alpha1 holds the kinds of the API group imagevault.dev.
//
// +kubebuilder:object:generate=true
// +groupName=imagevault.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of every kind here.
var GroupVersion = schema.GroupVersion{Group: "imagevault.dev", Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&ImageStore{}, &ImageStoreList{},
		&ImagePolicy{}, &ImagePolicyList{},
		&ClusterImage{}, &ClusterImageList{},
		&ImageRequest{}, &ImageRequestList{},
		&ImageReport{}, &ImageReportList{},
		&ClusterImageExport{}, &ClusterImageExportList{},
		&ExportSchedule{}, &ExportScheduleList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
