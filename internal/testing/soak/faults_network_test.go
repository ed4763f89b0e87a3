//go:build linux

package soak

import (
	"time"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
)

// A proxyFault is an inflictFunc for one of an instance's proxies.
type proxyFault func(proxy *faults.Proxy, severity float64) bool

// networkFaults returns the faults of a proxy. pickProxy chooses one of the victim's, and the faults' names start with namePrefix.
func networkFaults(namePrefix string, pickProxy func(*instance) *faults.Proxy) []fault {
	newFault := func(name string, weight int, disturb proxyFault) fault {
		inflict := func(victim *instance, severity float64) bool { return disturb(pickProxy(victim), severity) }
		return fault{name: namePrefix + name, weight: weight, inflict: inflict}
	}
	return []fault{
		newFault(protocol.RequestLost, 80, disturbNextRequest(faults.LoseRequest)),
		newFault(protocol.ReplyLost, 80, disturbNextRequest(faults.LoseReply)),
		newFault("request late", 80, disturbNextRequest(faults.DeliverLate)),
		newFault("connection hung", 80, disturbNextRequest(faults.Hang)),
		newFault("reset", 20, resetConnections),
		newFault(protocol.Latency, 12, addLatency),
		newFault(partition, 8, holdTraffic),
	}
}

// disturbNextRequest returns a fault that happens only if a request comes within 30 ms.
func disturbNextRequest(mishap faults.Mishap) proxyFault {
	return func(proxy *faults.Proxy, severity float64) bool {
		mishapsBefore := proxy.Disarm()
		proxy.Arm(mishap, scale(2*ttl, severity))
		time.Sleep(30 * time.Millisecond)
		return proxy.Disarm() > mishapsBefore
	}
}

func resetConnections(proxy *faults.Proxy, _ float64) bool {
	proxy.Reset()
	return true
}

func addLatency(proxy *faults.Proxy, severity float64) bool {
	proxy.SetLatency(scale(100*time.Millisecond, severity))
	time.Sleep(ttl / 2)
	proxy.SetLatency(0)
	return true
}

func holdTraffic(proxy *faults.Proxy, severity float64) bool {
	thaw := proxy.Freeze()
	time.Sleep(scale(2*ttl, severity))
	thaw()
	return true
}
