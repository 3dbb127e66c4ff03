<?xml version="1.0" encoding="UTF-8"?>
<!--
  Confines Fast DDS to 127.0.0.1. From Iron on, ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST only stops a node from
  announcing itself: it still listens on every interface, and accepts a host that names it as a static peer.

  There is no shared-memory transport. With one, a node that is respawned after SIGKILL can permanently receive nothing,
  and most 1280 x 720 images are lost. The kernel limits the receive buffer to net.core.rmem_max.

  There is no multicast, so the initial peer is required: Humble's middleware adds none. A tool with the default
  configuration discovers a node from these unicast announcements only, so they are frequent.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>loopback</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>8388608</receiveBufferSize>
      <maxInitialPeersRange>32</maxInitialPeersRange>
      <interfaceWhiteList>
        <address>127.0.0.1</address>
      </interfaceWhiteList>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="loopback" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList>
        <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
      </defaultUnicastLocatorList>
      <builtin>
        <discovery_config>
          <leaseAnnouncement><sec>1</sec><nanosec>0</nanosec></leaseAnnouncement>
          <initialAnnouncements>
            <count>20</count>
            <period><sec>0</sec><nanosec>150000000</nanosec></period>
          </initialAnnouncements>
        </discovery_config>
        <metatrafficUnicastLocatorList>
          <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
        </metatrafficUnicastLocatorList>
        <initialPeersList>
          <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
        </initialPeersList>
      </builtin>
      <userTransports>
        <transport_id>loopback</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
