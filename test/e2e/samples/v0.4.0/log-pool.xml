<pool type='dir'>
  <name>capi-libvirt-logs</name>
  <uuid>48e0cd1b-a593-4401-93a5-15a1aa332430</uuid>
  <capacity unit='bytes'>270553174016</capacity>
  <allocation unit='bytes'>55861223424</allocation>
  <available unit='bytes'>214691950592</available>
  <source>
  </source>
  <target>
    <path>/var/log/libvirt/qemu/capi-libvirt</path>
    <permissions>
      <mode>0700</mode>
      <owner>0</owner>
      <group>0</group>
    </permissions>
  </target>
</pool>
