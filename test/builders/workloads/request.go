package workloads

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RequestClass is the provisioningClassName of the source ProvisioningRequest.
const RequestClass = "atomic.gpuclaim.dev"

// buildRequest follows Kueue 0.19, but omits the Workload that owns the request. Its pods are the consumers, which
// exist only once the request is Provisioned. They have no node selector from podSetUpdates.
func buildRequest(b *builder) {
	labels := map[string]string{"kueue.x-k8s.io/managed": "true"}
	templateName := "ppt-" + b.Name + "-main"
	template := fields{"template": b.newTemplate(nil, nil)}
	b.addObject(Kind{"", "v1", "PodTemplate"}, metav1.ObjectMeta{Name: templateName, Labels: labels}, template)
	b.addObject(*b.kind, metav1.ObjectMeta{Name: b.Name, Labels: labels}, fields{"spec": fields{
		"provisioningClassName": RequestClass,
		"podSets":               []fields{{"count": b.Size, "podTemplateRef": fields{"name": templateName}}},
	}})
	b.addBarePods(b.newTemplate(nil, map[string]string{
		"autoscaling.x-k8s.io/consume-provisioning-request": b.Name, "autoscaling.x-k8s.io/provisioning-class-name": RequestClass,
	}))
}
